job "hello" {
  type = "batch"

  meta {
    greeting = "Hello"
  }

  group "greeters" {
    count = 2

    task "greet" {
      driver = "raw_exec"

      config {
        command = "echo"
        args    = ["${NOMAD_META_greeting} from ${NOMAD_ALLOC_NAME}"]
      }

      resources {
        cpu    = 100
        memory = 32
      }
    }
  }
}
