// Waits in a system call under an inlined function, while the runtime's threads idle.
package main

import (
	"os"
	"syscall"
	"time"
)

//go:noinline
func leaf(length time.Duration) {
	left := syscall.NsecToTimespec(int64(length))
	for syscall.Nanosleep(&left, &left) != nil {
	}
}

func inlined(length time.Duration) {
	leaf(length) // line of inlined
}

// Its stack is a neighbour of the first goroutine's.
func keepSecret(done chan byte) {
	var secret [512]byte
	for at := range secret {
		secret[at] = "HUNTER2 "[at%8] | 0x20
	}
	done <- secret[<-done]
}

func main() {
	for i := 0; i < 64; i++ {
		go keepSecret(make(chan byte))
	}
	length, _ := time.ParseDuration(os.Args[1])
	inlined(length) // line of main
}
