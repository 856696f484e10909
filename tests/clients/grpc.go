package main

import (
	"context"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Keys of metadata. The server returns the first as a header and the second as a trailer.
const (
	headerKey   = "echo-header"
	trailerKey  = "echo-trailer-bin"
	timeLeftKey = "time-left"
)

// testService borrows the messages of gRPC's interoperability tests, so no code is generated here.
type testService struct {
	pb.UnimplementedTestServiceServer
}

func newGRPCServer() *grpc.Server {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(sizeLimit))
	pb.RegisterTestServiceServer(server, testService{})
	return server
}

// UnaryCall returns the payload or the status that it is asked for.
func (testService) UnaryCall(ctx context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	grpc.SetTrailer(ctx, echoed(ctx, trailerKey))
	// With no header set, gRPC sends the status and the trailers in the response's only frame.
	if err := asError(request.ResponseStatus); err != nil {
		return nil, err
	}
	header := echoed(ctx, headerKey)
	if deadline, ok := ctx.Deadline(); ok {
		header.Set(timeLeftKey, time.Until(deadline).String())
	}
	return &pb.SimpleResponse{Payload: request.Payload}, grpc.SetHeader(ctx, header)
}

// StreamingOutputCall sends a message of each size, after its interval, and then the status.
func (testService) StreamingOutputCall(request *pb.StreamingOutputCallRequest, stream pb.TestService_StreamingOutputCallServer) error {
	ctx := stream.Context()
	stream.SetTrailer(echoed(ctx, trailerKey))
	for _, wanted := range request.ResponseParameters {
		select {
		case <-time.After(time.Duration(wanted.IntervalUs) * time.Microsecond):
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
		payload := &pb.Payload{Body: make([]byte, wanted.Size)}
		if err := stream.Send(&pb.StreamingOutputCallResponse{Payload: payload}); err != nil {
			return err
		}
	}
	return asError(request.ResponseStatus)
}

// FullDuplexCall returns each payload as it comes.
func (testService) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		if err := stream.Send(&pb.StreamingOutputCallResponse{Payload: request.Payload}); err != nil {
			return err
		}
	}
}

func echoed(ctx context.Context, key string) metadata.MD {
	return metadata.MD{key: metadata.ValueFromIncomingContext(ctx, key)}
}

func asError(wanted *pb.EchoStatus) error {
	return status.Error(codes.Code(wanted.GetCode()), wanted.GetMessage())
}
