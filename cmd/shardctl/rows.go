package main

import (
	"time"

	"github.com/shardd/shardd/client"
)

// rowJSON is a key as the data commands print it.
type rowJSON struct {
	Key         *string   `json:"key,omitempty"`
	KeyBase64   []byte    `json:"key_base64,omitempty"`
	Value       *string   `json:"value,omitempty"`
	ValueBase64 []byte    `json:"value_base64,omitempty"`
	Revision    int64     `json:"revision,omitempty"`
	Expires     time.Time `json:"expires,omitzero"`
	IsPrefix    bool      `json:"is_prefix,omitempty"`
}

// keyJSON returns a row without its value.
func keyJSON(kv client.KV) rowJSON {
	row := rowJSON{Revision: kv.Revision, Expires: kv.Expires.UTC(), IsPrefix: kv.IsPrefix}
	row.Key, row.KeyBase64 = textOrBase64(kv.Key)
	return row
}

// keyValueJSON returns a row with its value.
func keyValueJSON(kv client.KV) rowJSON {
	row := keyJSON(kv)
	row.Value, row.ValueBase64 = textOrBase64(string(kv.Value))
	return row
}

// typedJSON is a row with what happened to it, as watch and txn print it.
type typedJSON struct {
	Type string `json:"type"`
	rowJSON
}
