node "east-{i}" {
  count      = 2
  simulated  = true
  datacenter = "east"
  class      = "general"
  cpu        = 8000
  memory     = 16384
  disk       = 100000
}

node "west-{i}" {
  count      = 2
  simulated  = true
  datacenter = "west"
  class      = "general"
  cpu        = 8000
  memory     = 16384
  disk       = 100000
}

node "gpu-{i}" {
  count      = 2
  simulated  = true
  datacenter = "west"
  class      = "gpu"
  cpu        = 32000
  memory     = 131072
  disk       = 1000000

  device "nvidia/gpu/A100" { count = 4 }
}
