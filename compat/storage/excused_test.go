package storage

// excused has the tests that cannot pass on shardd, by their full names, each with the reason. They are run all the
// same, and one that passes fails the suite, so the list stays true.
var excused = map[string]string{}
