# An Ingress for the pods labelled `app: backend`, by name and on port 80 of localhost.
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector:
    app: backend
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    kindlb.dev/host-ports: "80:80, 443:443"
spec:
  rules:
    - host: shop.localhost
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: shop
                port:
                  name: http
