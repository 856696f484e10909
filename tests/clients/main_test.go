package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"os"
	"testing"
	"time"
)

// Far above what anything needs, because the machine may be busy.
const patience = time.Minute

var (
	address     = flag.String("address", "", "the proxy's address and port")
	hostname    = flag.String("host", "", "the name to ask it for")
	certificate = flag.String("certificate", "", "use TLS, and trust only this PEM file")
)

func limited(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// tlsConfig is nil for a plain connection.
func tlsConfig(t *testing.T) *tls.Config {
	if *certificate == "" {
		return nil
	}
	text, err := os.ReadFile(*certificate)
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return &tls.Config{RootCAs: roots}
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkBytes(t *testing.T, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes %.20q, want %d bytes %.20q", len(got), got, len(want), want)
	}
}
