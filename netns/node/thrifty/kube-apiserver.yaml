spec:
  containers:
    - name: kube-apiserver
      env: [{name: GOMAXPROCS, value: "1"}]
      readinessProbe: {periodSeconds: 30}
