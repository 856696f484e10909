spec:
  containers:
    - name: kube-controller-manager
      env: [{name: GOMAXPROCS, value: "1"}]
