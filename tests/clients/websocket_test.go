package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"testing"

	"github.com/coder/websocket"
)

func TestWebSocketText(t *testing.T) {
	echoMessages(t, websocket.MessageText, []byte("hello"), nil, []byte("grüß dich ☃"))
}

func TestWebSocketBinary(t *testing.T) {
	// One size for each way that a frame gives its length.
	echoMessages(t, websocket.MessageBinary, randomBytes(125), randomBytes(126), randomBytes(1<<16))
}

func TestWebSocketLargeMessage(t *testing.T) {
	echoMessages(t, websocket.MessageBinary, randomBytes(largeSize), []byte("after"))
}

func TestWebSocketPingFromTheClient(t *testing.T) {
	ctx, conn := dialWebSocket(t, "/echo")

	check(t, conn.Ping(conn.CloseRead(ctx)))
}

func TestWebSocketPingFromThePod(t *testing.T) {
	ctx, conn := dialWebSocket(t, "/ping")

	checkClosed(t, ctx, conn, websocket.CloseError{Code: websocket.StatusNormalClosure})
}

func TestWebSocketCloseFromTheClient(t *testing.T) {
	_, conn := dialWebSocket(t, "/echo")

	// Close fails unless the pod answers with the same code.
	check(t, conn.Close(closeCode, closeReason))
}

func TestWebSocketCloseFromThePod(t *testing.T) {
	ctx, conn := dialWebSocket(t, "/close")

	checkClosed(t, ctx, conn, websocket.CloseError{Code: closeCode, Reason: closeReason})
}

func dialWebSocket(t *testing.T, path string) (context.Context, *websocket.Conn) {
	t.Helper()
	ctx, scheme := limited(t), "ws"
	transport := &http.Transport{
		TLSClientConfig: tlsConfig(t),
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, *address)
		},
	}
	if transport.TLSClientConfig != nil {
		scheme = "wss"
	}
	conn, _, err := websocket.Dial(ctx, scheme+"://"+*hostname+path, &websocket.DialOptions{
		HTTPClient: &http.Client{Transport: transport},
		// As a browser sends it. The pod refuses it unless it matches the Host that the proxy sends.
		HTTPHeader: http.Header{"Origin": {"https://" + *hostname}},
	})
	check(t, err)
	t.Cleanup(func() { conn.CloseNow() })
	conn.SetReadLimit(sizeLimit)
	return ctx, conn
}

func echoMessages(t *testing.T, kind websocket.MessageType, messages ...[]byte) {
	t.Helper()
	ctx, conn := dialWebSocket(t, "/echo")
	for _, message := range messages {
		check(t, conn.Write(ctx, kind, message))
		gotKind, got, err := conn.Read(ctx)
		check(t, err)
		if gotKind != kind {
			t.Fatalf("got %v, want %v", gotKind, kind)
		}
		checkBytes(t, got, message)
	}
}

func checkClosed(t *testing.T, ctx context.Context, conn *websocket.Conn, want websocket.CloseError) {
	t.Helper()
	_, _, err := conn.Read(ctx)
	if got, ok := errors.AsType[websocket.CloseError](err); !ok || got != want {
		t.Fatalf("got %v, want %v", err, want)
	}
}
