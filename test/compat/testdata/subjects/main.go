// Subjects prints the NATS subjects of the tree in which it is run.
package main

import (
	"fmt"
	"reflect"

	"cyphers.example/scout/adapters/nats/wire"
)

func main() {
	fmt.Println(wire.PolicyUpdates)
	for method, call := range reflect.ValueOf(wire.Subjects("ID")).Methods() {
		var args []reflect.Value
		for in := range call.Type().Ins() {
			args = append(args, reflect.ValueOf("ARG").Convert(in))
		}
		fmt.Printf("%s=%s\n", method.Name, call.Call(args)[0])
	}
}
