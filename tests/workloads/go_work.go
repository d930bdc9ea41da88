// go_work TURNS: keeps the Go runtime busy on every kind of stack that it has.
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
)

var kept [][]byte

// The runtime gets large objects on its own stack, through systemstack.
//
//go:noinline
func allocate() {
	for i := 0; i < 400; i++ {
		kept = append(kept, make([]byte, 64<<(i%11)))
	}
	kept = nil
}

// A new goroutine's stack has to grow, through morestack.
//
//go:noinline
func descend(depth int) int {
	var room [200]int
	if depth == 0 {
		return 0
	}
	room[depth] = depth
	return descend(depth-1) + room[depth/2]
}

// Waiting goes through mcall.
//
//go:noinline
func grow() {
	done := make(chan int)
	for i := 0; i < 40; i++ {
		go func() { done <- descend(40) }()
		<-done
	}
}

// The handler runs on the signal stack.
//
//go:noinline
func signal() {
	runtime.LockOSThread()
	for i := 0; i < 100; i++ {
		syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGURG)
	}
	runtime.UnlockOSThread()
}

// This one has no frame.
//
//go:noinline
func leaf(count int) (sum int) {
	for i := 0; i < count; i++ {
		sum += i * sum % 7
	}
	return
}

//go:noinline
func compute() int {
	return leaf(300000) + 1
}

func main() {
	turns, _ := strconv.Atoi(os.Args[1])
	for i := 0; i < turns; i++ {
		allocate()
		grow()
		signal()
		compute()
	}
}
