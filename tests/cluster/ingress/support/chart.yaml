# The Ingresses of a chart as people write them for production, with what they refer to.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    cert-manager.io/cluster-issuer: letsencrypt
    nginx.ingress.kubernetes.io/proxy-body-size: 50m
    nginx.ingress.kubernetes.io/limit-rps: "100"
    nginx.ingress.kubernetes.io/server-alias: www.shop.test
spec:
  ingressClassName: nginx
  tls: [{hosts: [shop.test], secretName: shop-tls}]
  rules:
    - host: shop.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: echo-one, port: {name: http}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop-admin
  annotations:
    nginx.ingress.kubernetes.io/auth-type: basic
    nginx.ingress.kubernetes.io/auth-secret: shop-admins
    nginx.ingress.kubernetes.io/auth-realm: Authentication Required
spec:
  ingressClassName: nginx
  rules:
    - host: shop.test
      http:
        paths:
          - {path: /admin, pathType: Prefix, backend: {service: {name: echo-two, port: {number: 80}}}}
---
apiVersion: v1
kind: Secret
metadata: {name: shop-admins}
stringData:
  # The password is "secret".
  auth: |
    ann:$apr1$Wl.4O1l0$0LGVr58FG/Z3MYGIPo0oT0
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop-account
  annotations:
    nginx.ingress.kubernetes.io/auth-url: http://echo-three.default.svc.cluster.local/status/$arg_verdict
    nginx.ingress.kubernetes.io/auth-signin: https://login.test/start
spec:
  ingressClassName: nginx
  rules:
    - host: shop.test
      http:
        paths:
          - {path: /account, pathType: Prefix, backend: {service: {name: echo-two, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop-api
  annotations:
    nginx.ingress.kubernetes.io/rewrite-target: /$2
    nginx.ingress.kubernetes.io/configuration-snippet: |
      more_set_headers "X-Frame-Options: DENY";
      proxy_set_header Upgrade $http_upgrade;
      proxy_set_header Connection "upgrade";
      proxy_set_header l5d-dst-override $service_name.$namespace.svc.cluster.local:$service_port;
spec:
  ingressClassName: nginx
  rules:
    - host: shop.test
      http:
        paths:
          - path: /api(/|$)(.*)
            pathType: ImplementationSpecific
            backend: {service: {name: echo-two, port: {number: 80}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop-assets
  annotations:
    nginx.ingress.kubernetes.io/backend-protocol: HTTPS
    nginx.ingress.kubernetes.io/upstream-vhost: inner.test
spec:
  ingressClassName: nginx
  rules:
    - host: shop.test
      http:
        paths:
          - {path: /assets, pathType: Prefix, backend: {service: {name: shop-assets, port: {number: 443}}}}
---
apiVersion: v1
kind: Service
metadata: {name: shop-assets}
spec: {type: ExternalName, externalName: echo-three.default.svc.cluster.local}
