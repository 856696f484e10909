// Package kubernetes runs Kubernetes' end-to-end tests of networking, as they are published.
package kubernetes

import (
	"flag"
	"testing"

	"k8s.io/kubernetes/test/e2e"
	"k8s.io/kubernetes/test/e2e/framework"

	// Registers the tests.
	_ "k8s.io/kubernetes/test/e2e/network"
)

func TestMain(m *testing.M) {
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	flag.Parse()
	framework.AfterReadingAllFlags(&framework.TestContext)
	m.Run()
}

func TestE2E(t *testing.T) {
	e2e.RunE2ETests(t)
}
