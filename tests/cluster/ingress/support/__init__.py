"""What the Ingress tests share."""
