job "tune" {
  type = "batch"

  group "worker" {
    count = 1

    task "tune" {
      driver = "docker"
      config { image = "example/tune:1" }

      resources {
        cpu    = 4000
        memory = 32768
        device "nvidia/gpu" { count = 2 }
      }
    }
  }
}
