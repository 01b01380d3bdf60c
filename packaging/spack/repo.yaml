repo:
  namespace: mpipmem
