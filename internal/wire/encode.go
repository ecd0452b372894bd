package wire

import "fmt"

// Message is a generated message.
type Message interface {
	MarshalVT() ([]byte, error)
	UnmarshalVT([]byte) error
}

// Encode gives a message's bytes. That cannot fail for the messages of this package and of package api.
func Encode(message Message) []byte {
	encoded, err := message.MarshalVT()
	if err != nil {
		panic(fmt.Sprintf("wire: encoding a %T: %v", message, err))
	}
	return encoded
}
