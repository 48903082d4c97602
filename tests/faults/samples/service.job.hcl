variable "copies" {
  type    = number
  default = 2
  validation {
    condition     = var.copies > 0
    error_message = "Give at least one."
  }
}
locals {
  ports = { for i, name in ["http", "admin"] : name => 8000 + i if name != "" }
  label = format("%s-%03d", upper("web"), max(1, 2))
}
job "web" {
  datacenters = ["dc1", "dc*"]
  priority    = 60
  meta { owner = local.label }
  constraint {
    attribute = "${attr.nomad.version}"
    operator  = "version"
    value     = ">= 0.1, < 99"
  }
  affinity {
    attribute = "${node.unique.name}"
    operator  = "regexp"
    value     = "^[a-b]+$"
    weight    = 50
  }
  spread {
    attribute = "${node.datacenter}"
    weight    = 10
    target "dc1" { percent = 70 }
  }
  update {
    max_parallel      = 1
    canary            = 1
    stagger           = "30s"
    min_healthy_time  = "10s"
    healthy_deadline  = "5m"
    progress_deadline = "10m"
    auto_revert       = true
  }
  group "main" {
    count = var.copies > 1 ? var.copies : 1
    ephemeral_disk { size = 300 }
    disconnect { lost_after = "1h" }
    migrate { max_parallel = 1 }
    scaling {
      min = 0
      max = 10
    }
    reschedule {
      delay          = "5s"
      delay_function = "exponential"
      max_delay      = "1h"
      unlimited      = true
    }
    volume "data" {
      type   = "host"
      source = "data"
    }
    network {
      port "any" { to = 80 }
      dynamic "port" {
        for_each = local.ports
        labels   = [port.key]
        content { static = port.value }
      }
    }
    service {
      name     = "web"
      port     = "any"
      provider = "nomad"
      check {
        type     = "http"
        path     = "health"
        interval = "10s"
        timeout  = "2s"
      }
    }
    task "app" {
      driver       = "docker"
      kill_timeout = "5s"
      config {
        image   = "app:1"
        args    = [for each in range(3) : "${each * 2}"]
        run_for = "1m"
      }
      env { GREETING = "%{if true}a%{else}b%{endif}" }
      template {
        destination = "local/a"
        data        = <<-END
          ${jsonencode(local.ports)}
        END
      }
      resources {
        cpu        = 500
        memory     = 256
        memory_max = 512
      }
    }
  }
}
