job "giant" {
  type = "batch"

  group "worker" {
    count = 1

    task "giant" {
      driver = "docker"
      config { image = "example/giant:1" }

      resources {
        cpu    = 4000
        memory = 32768
        device "nvidia/gpu" { count = 8 }
      }
    }
  }
}
