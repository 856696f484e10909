module kindlb.dev/tests/clients

go 1.27.0

toolchain go1.27.3

// The toolchain, gRPC and their dependencies are those of tests/gateway, so that both share Go's cache.
require (
	github.com/coder/websocket v1.8.15
	google.golang.org/grpc v1.84.0
)

require (
	golang.org/x/net v0.61.0 // indirect
	golang.org/x/sys v0.49.0 // indirect
	golang.org/x/text v0.43.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260706201446-f0a921348800 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)
