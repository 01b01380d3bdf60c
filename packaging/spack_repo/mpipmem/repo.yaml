repo:
  namespace: mpipmem
  api: v2.0
