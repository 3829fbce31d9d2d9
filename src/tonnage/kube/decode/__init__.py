"""Wire structs to model values. An error's field is relative to the struct that was passed in."""
