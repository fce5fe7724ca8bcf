// Package recipes holds the code of docs/recipes.md, one recipe to a file. It is
// meant to be copied, not imported.
package recipes
