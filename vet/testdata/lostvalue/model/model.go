package model

type (
	Base struct{ ID string }
	User struct{ *Base }
)

func NewUser() *User { return &User{&Base{}} }
