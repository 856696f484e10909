// This program is the pod that the tests beside it call through a proxy, with real client libraries.
package main

import (
	"log"
	"net"
	"net/http"
)

const (
	webSocketAddress = ":8080"
	grpcAddress      = ":9000"
	// Far above the windows of HTTP/2 and the buffers of a socket.
	largeSize = 16 << 20
	sizeLimit = 2 * largeSize
)

func main() {
	// Both listen by the time that a probe of the second succeeds.
	listener, err := net.Listen("tcp", grpcAddress)
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(newGRPCServer().Serve(listener)) }()
	log.Fatal(http.ListenAndServe(webSocketAddress, newWebSocketServer()))
}
