// This program is an authorization server that answers as a test tells it to, and notes what it is asked.
// Over HTTP it also serves as the backend behind one.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"sync"

	auth "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
)

const (
	grpcAddress    = ":9000"
	httpAddress    = ":8080"
	controlAddress = ":8081"
)

// script has the answers. An empty one allows every request.
type script struct {
	// Over gRPC: a CheckResponse in protobuf's JSON, or the name of a code to fail with.
	Check json.RawMessage
	Error codes.Code
	// Over HTTP.
	Status  int
	Headers http.Header
	Body    string
}

type server struct {
	mutex  sync.Mutex
	script script
	asked  []any
}

func main() {
	// All listen by the time that a probe of the last succeeds.
	grpcListener, httpListener := listen(grpcAddress), listen(httpAddress)
	s := &server{}
	grpcServer := grpc.NewServer()
	auth.RegisterAuthorizationServer(grpcServer, s)
	go func() { log.Fatal(grpcServer.Serve(grpcListener)) }()
	go func() { log.Fatal(http.Serve(httpListener, s)) }()

	http.HandleFunc("PUT /script", s.setScript)
	http.HandleFunc("GET /asked", s.listAsked)
	log.Fatal(http.Serve(listen(controlAddress), nil))
}

func listen(address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	return listener
}

func (s *server) Check(_ context.Context, request *auth.CheckRequest) (*auth.CheckResponse, error) {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(request)
	if err != nil {
		return nil, err
	}
	question := map[string]any{"check": json.RawMessage(text)}
	if err := request.ValidateAll(); err != nil {
		question["invalid"] = err.Error()
	}
	script, response := s.note(question), &auth.CheckResponse{}
	if script.Check == nil {
		return response, status.Error(script.Error, "as the script says")
	}
	return response, protojson.Unmarshal(script.Check, response)
}

func (s *server) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		http.Error(writer, err.Error(), http.StatusBadRequest)
		return
	}
	script := s.note(map[string]any{
		"method":  request.Method,
		"host":    request.Host,
		"path":    request.RequestURI,
		"headers": request.Header,
		"body":    body,
	})
	maps.Copy(writer.Header(), script.Headers)
	if script.Status != 0 {
		writer.WriteHeader(script.Status)
	}
	io.WriteString(writer, script.Body)
}

func (s *server) note(question any) script {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.asked = append(s.asked, question)
	return s.script
}

// setScript also forgets what was asked.
func (s *server) setScript(writer http.ResponseWriter, request *http.Request) {
	var given script
	decoder := json.NewDecoder(request.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&given)
	if err == nil && given.Check != nil {
		err = protojson.Unmarshal(given.Check, &auth.CheckResponse{})
	}
	if err != nil {
		http.Error(writer, err.Error(), http.StatusBadRequest)
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.script, s.asked = given, []any{}
}

func (s *server) listAsked(writer http.ResponseWriter, _ *http.Request) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	json.NewEncoder(writer).Encode(s.asked)
}
