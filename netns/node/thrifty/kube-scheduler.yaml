spec:
  containers:
    - name: kube-scheduler
      env: [{name: GOMAXPROCS, value: "1"}]
