package main

func Example() {
	main()
	// Output: {Ada 10}
}
