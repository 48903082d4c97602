job "train" {
  type = "batch"

  group "worker" {
    count = 2

    task "train" {
      driver = "docker"
      config { image = "example/train:1" }

      resources {
        cpu    = 4000
        memory = 32768
        device "nvidia/gpu" { count = 3 }
      }
    }
  }
}
