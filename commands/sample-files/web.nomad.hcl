job "web" {
  constraint {
    attribute = "${node.class}"
    value     = "general"
  }

  spread { attribute = "${node.datacenter}" }

  group "app" {
    count = 4

    network {
      port "http" {}
    }

    task "server" {
      driver = "docker"
      config { image = "example/web:1" }

      resources {
        cpu    = 1000
        memory = 2048
      }
    }
  }
}
