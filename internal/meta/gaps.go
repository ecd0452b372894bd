package meta

// Gaps lists the keys that none of the ranges holds. The ranges are in key order and do not overlap.
func Gaps(ranges []Range) (missing []Range) {
	covered := ""
	for _, r := range ranges {
		if r.Start > covered {
			missing = append(missing, Range{Start: covered, End: r.Start})
		}
		covered = r.End
	}
	if len(ranges) == 0 || covered != "" {
		missing = append(missing, Range{Start: covered})
	}
	return missing
}
