package main

import (
	"context"
	"log"
	"net/http"

	"github.com/coder/websocket"
)

const (
	// In the range for applications, so that neither a library nor a proxy makes it up.
	closeCode   websocket.StatusCode = 4321
	closeReason                      = "closing time"
)

func newWebSocketServer() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/echo", accepting(echo))
	mux.Handle("/ping", accepting(pingThenClose))
	mux.Handle("/close", accepting(func(_ context.Context, conn *websocket.Conn) error {
		return conn.Close(closeCode, closeReason)
	}))
	return mux
}

func accepting(serve func(context.Context, *websocket.Conn) error) http.HandlerFunc {
	return func(writer http.ResponseWriter, request *http.Request) {
		conn, err := websocket.Accept(writer, request, nil)
		if err == nil {
			defer conn.CloseNow()
			conn.SetReadLimit(sizeLimit)
			err = serve(context.Background(), conn)
		}
		log.Println(request.URL.Path, "ended:", err)
	}
}

func echo(ctx context.Context, conn *websocket.Conn) error {
	for {
		kind, message, err := conn.Read(ctx)
		if err != nil {
			return err
		}
		if err := conn.Write(ctx, kind, message); err != nil {
			return err
		}
	}
}

// pingThenClose closes normally only once the pong has come.
func pingThenClose(ctx context.Context, conn *websocket.Conn) error {
	if err := conn.Ping(conn.CloseRead(ctx)); err != nil {
		return err
	}
	return conn.Close(websocket.StatusNormalClosure, "")
}
