spec:
  containers:
    - name: etcd
      env: [{name: GOMAXPROCS, value: "1"}]
      readinessProbe: {periodSeconds: 30}
