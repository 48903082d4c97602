job "train" {
  type = "batch"
  periodic {
    crons            = ["*/5 * * * *"]
    time_zone        = "Europe/Paris"
    prohibit_overlap = true
  }
  group "worker" {
    count = 2
    constraint {
      operator  = "distinct_property"
      attribute = "${node.datacenter}"
      value     = "2"
    }
    restart {
      attempts = 1
      interval = "10m"
      delay    = "15s"
    }
    reschedule {
      attempts = 2
      interval = "1h"
      delay    = "10s"
    }
    task "step" {
      driver = "exec"
      config {
        run_for   = "30s"
        exit_code = 1
      }
      resources {
        cores  = 1
        memory = 1024
        device "nvidia/gpu" {
          count = 1
          constraint {
            attribute = "${device.attr.memory}"
            operator  = ">="
            value     = "16 GiB"
          }
        }
      }
    }
  }
}
