package main

import (
	"context"
	"io"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const trailerValue = "\x00\xff\r\n"

var (
	// gRPC percent-encodes this message.
	refusal = &pb.EchoStatus{Code: int32(codes.FailedPrecondition), Message: "100% geschlossen ☃\n"}
	// A message that comes later than any test waits.
	stall = &pb.ResponseParameters{IntervalUs: int32(10 * patience / time.Microsecond)}
)

type outputStream = grpc.ServerStreamingClient[pb.StreamingOutputCallResponse]

func TestGRPCUnary(t *testing.T) {
	ctx := metadata.AppendToOutgoingContext(limited(t), headerKey, "one", headerKey, "two")

	header := echoUnary(t, ctx, dialGRPC(t), []byte("hello"))

	checkMetadata(t, header, headerKey, "one", "two")
}

func TestGRPCLargeMessage(t *testing.T) {
	echoUnary(t, limited(t), dialGRPC(t), randomBytes(largeSize))
}

func TestGRPCServerStreaming(t *testing.T) {
	wanted := []*pb.ResponseParameters{{Size: 1}, {Size: 100_000}, {Size: 0}, {Size: 7}}

	stream := openStream(t, limited(t), dialGRPC(t), nil, wanted...)

	for _, message := range wanted {
		receive(t, stream, make([]byte, message.Size))
	}
	checkEnd(t, stream)
}

func TestGRPCServerStreamingIsNotBuffered(t *testing.T) {
	stream := openStream(t, limited(t), dialGRPC(t), nil, &pb.ResponseParameters{Size: 1}, stall)

	receive(t, stream, []byte{0})
}

func TestGRPCBidirectional(t *testing.T) {
	stream, err := dialGRPC(t).FullDuplexCall(limited(t))
	check(t, err)

	// Each message waits for the answer to the last, so a buffer in either direction would hang.
	for _, size := range []int{1, 100_000, 0, 7} {
		body := randomBytes(size)
		check(t, stream.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: body}}))
		receive(t, stream, body)
	}
	check(t, stream.CloseSend())
	checkEnd(t, stream)
}

func TestGRPCStatusWithOnlyTrailers(t *testing.T) {
	ctx := metadata.AppendToOutgoingContext(limited(t), trailerKey, trailerValue)
	var trailer metadata.MD

	_, err := dialGRPC(t).UnaryCall(ctx, &pb.SimpleRequest{ResponseStatus: refusal}, grpc.Trailer(&trailer))

	checkRefusal(t, err, trailer)
}

func TestGRPCStatusAfterAMessage(t *testing.T) {
	ctx := metadata.AppendToOutgoingContext(limited(t), trailerKey, trailerValue)
	stream := openStream(t, ctx, dialGRPC(t), refusal, &pb.ResponseParameters{Size: 1})

	receive(t, stream, []byte{0})
	_, err := stream.Recv()

	checkRefusal(t, err, stream.Trailer())
}

func TestGRPCDeadlineReachesThePod(t *testing.T) {
	ctx := limited(t)

	values := echoUnary(t, ctx, dialGRPC(t), nil).Get(timeLeftKey)

	if len(values) != 1 {
		t.Fatal("the pod saw no deadline")
	}
	atPod, err := time.ParseDuration(values[0])
	check(t, err)
	deadline, _ := ctx.Deadline()
	if left := time.Until(deadline); atPod < left || atPod > patience {
		t.Fatalf("the pod had %v left, want between %v and %v", atPod, left, patience)
	}
}

func TestGRPCDeadlineEndsOnlyItsOwnCall(t *testing.T) {
	ctx, client := limited(t), dialGRPC(t)
	other, err := client.FullDuplexCall(ctx)
	check(t, err)
	exchange := func(body []byte) {
		check(t, other.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: body}}))
		receive(t, other, body)
	}
	exchange([]byte("before"))
	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()

	_, err = openStream(t, brief, client, nil, stall).Recv()

	if status.Code(err) != codes.DeadlineExceeded {
		t.Fatalf("got %v, want DeadlineExceeded", err)
	}
	exchange([]byte("after"))
}

func dialGRPC(t *testing.T) pb.TestServiceClient {
	security := insecure.NewCredentials()
	if config := tlsConfig(t); config != nil {
		security = credentials.NewTLS(config)
	}
	conn, err := grpc.NewClient("passthrough:///"+*address,
		grpc.WithAuthority(*hostname),
		grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(sizeLimit)),
	)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	return pb.NewTestServiceClient(conn)
}

func echoUnary(t *testing.T, ctx context.Context, client pb.TestServiceClient, body []byte) (header metadata.MD) {
	t.Helper()
	reply, err := client.UnaryCall(ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: body}}, grpc.Header(&header))
	check(t, err)
	checkBytes(t, reply.GetPayload().GetBody(), body)
	return header
}

func openStream(t *testing.T, ctx context.Context, client pb.TestServiceClient, end *pb.EchoStatus, messages ...*pb.ResponseParameters) outputStream {
	t.Helper()
	request := &pb.StreamingOutputCallRequest{ResponseParameters: messages, ResponseStatus: end}
	stream, err := client.StreamingOutputCall(ctx, request)
	check(t, err)
	return stream
}

func receive(t *testing.T, stream outputStream, want []byte) {
	t.Helper()
	reply, err := stream.Recv()
	check(t, err)
	checkBytes(t, reply.GetPayload().GetBody(), want)
}

func checkEnd(t *testing.T, stream outputStream) {
	t.Helper()
	if _, err := stream.Recv(); err != io.EOF {
		t.Fatalf("got %v, want the end of the stream with status OK", err)
	}
}

func checkRefusal(t *testing.T, err error, trailer metadata.MD) {
	t.Helper()
	if got := status.Convert(err); got.Code() != codes.Code(refusal.Code) || got.Message() != refusal.Message {
		t.Fatalf("got %q, want %q", err, asError(refusal))
	}
	checkMetadata(t, trailer, trailerKey, trailerValue)
}

func checkMetadata(t *testing.T, found metadata.MD, key string, want ...string) {
	t.Helper()
	if got := found.Get(key); !slices.Equal(got, want) {
		t.Fatalf("%s is %q, want %q", key, got, want)
	}
}
