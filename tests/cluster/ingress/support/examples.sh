#!/bin/bash
# What somebody might write for cloud-provider-kind: an Ingress without a class, and a Gateway of its
# class. Nothing here knows of kindlb. It prints the answers to /foo, /bar and the Gateway's /.
set -euo pipefail

kubectl apply --filename - >/dev/null <<'YAML'
apiVersion: v1
kind: Service
metadata: {name: apps, labels: {lab.local/made-by: test}}
spec:
  selector: {app: backend}
  ports: [{name: foo, port: 8080}, {name: bar, port: 8081}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: apps, labels: {lab.local/made-by: test}}
spec:
  rules:
    - host: apps.test
      http:
        paths:
          - {path: /foo, pathType: Prefix, backend: {service: {name: apps, port: {number: 8080}}}}
          - {path: /bar, pathType: Prefix, backend: {service: {name: apps, port: {number: 8081}}}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: apps}
spec:
  gatewayClassName: cloud-provider-kind
  listeners: [{name: web, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: Same}}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: apps}
spec:
  parentRefs: [{name: apps}]
  rules: [{backendRefs: [{name: apps, port: 8080}]}]
YAML

fetch() { curl --silent --show-error --fail --max-time 10 --retry 3 "$@"; }

published='{.status.loadBalancer.ingress[0].ip}'
kubectl wait --for=jsonpath="$published" ingress/apps >/dev/null
address=$(kubectl get ingress apps --output jsonpath="$published")
fetch --header 'Host: apps.test' "$address/foo" "$address/bar"

kubectl wait --for=condition=Programmed gateway/apps >/dev/null
fetch "$(kubectl get gateway apps --output jsonpath='{.status.addresses[0].value}')"
