# bench.yaml
defaults:
  max-increase: instructions=0.5%
benchmarks:
  start: ./app --version
  parse:
    directory: data
    setup: echo 1 2 3 >input
    command: [../app, parse, input]
    env: {THREADS: 1}
    max-increase: [instructions=0.1%, page-faults=10]
    expect-status: [0, 1]
