// Package wire holds the generated code for what nodes store and send each other.
// The definitions are in api/proto/shardd/wire/v1.
package wire
