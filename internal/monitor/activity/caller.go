package activity

import "strings"

// Caller is who has made a call.
type Caller struct {
	// User is the name in the caller's certificate, if there is one. In a refusal that certificate may not be valid.
	User string
	// Address is the host and port of the client's end of the connection.
	Address string
}

// host is the address without its port.
func (c Caller) host() string {
	if colon := strings.LastIndexByte(c.Address, ':'); colon >= 0 {
		return strings.Trim(c.Address[:colon], "[]")
	}
	return c.Address
}
