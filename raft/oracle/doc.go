// Package oracle runs the same random schedules through package raft and etcd's Raft, and compares the outcomes.
// It is a module of its own, so that no user downloads etcd.
//
// The two send different messages, so a schedule names no message. Each step says who may talk about what, and runs
// until both are silent. Every replica's term, vote, role, stored log and applied entries must then be the same.
// Membership is fixed and the schedule starts the elections, since there the two differ by design.
package oracle
