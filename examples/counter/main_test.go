package main

func Example() {
	main()
	// Output:
	// after adding 5: [5 5 5]
	// after adding 2 without the first leader: [7 7]
	// after its restart: [7 7 7]
}
