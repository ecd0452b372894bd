package activity

import "strings"

// prefixOf gives the first depth parts of a key, or as many as the key has. A part ends in a slash or a colon, though not in
// one with which the key begins. A key without any part is cut before its first digit, so that user1 and user2 count together.
func prefixOf(key string, depth int) string {
	end := 0
	for i := 1; i < len(key) && depth > 0; i++ {
		if key[i] == '/' || key[i] == ':' {
			end = i + 1
			depth--
		}
	}
	if end > 0 {
		return key[:end]
	}
	if digit := strings.IndexAny(key, "0123456789"); digit >= 0 {
		return key[:digit]
	}
	return key
}
