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

// Proto gives the state itself. With it a stored state can stand where the store takes a live one.
func (x *ReplicaState) Proto() *ReplicaState { return x }
