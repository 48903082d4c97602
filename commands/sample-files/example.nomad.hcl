# A job for Steppe, in Nomad's job language.
#
#   steppe job plan example.nomad.hcl    what would change
#   steppe job run example.nomad.hcl     submit it
#   steppe job explain example           why something is not placed

# Change this with `--var count=5`.
variable "count" {
  type    = number
  default = 2
}

job "example" {
  # A service runs until it is stopped. The other types are batch, which runs to
  # its end, and system and sysbatch, which run on every node.
  type = "service"

  # A constraint rules nodes out.
  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  # A spread, like an affinity, only ranks the nodes that are left.
  spread {
    attribute = "${node.datacenter}"
  }

  # A group's tasks go to one node together. Each copy is an allocation.
  group "web" {
    count = var.count

    network {
      # Any free port on the node. Add `static = 80` to ask for a certain one.
      port "http" {
        to = 8080
      }
    }

    task "server" {
      driver = "docker"

      # These settings are for the node's executor. Steppe's own agent runs only
      # the driver "raw_exec", whose settings are `command` and `args`.
      # On a simulated node, `run_for = "30s"` here makes the task end.
      config {
        image = "example/web:1"
        ports = ["http"]
      }

      resources {
        cpu    = 500 # MHz
        memory = 256 # MB

        # device "nvidia/gpu" { count = 1 }
      }
    }
  }
}
