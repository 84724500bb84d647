"""The command that runs the steps of one or more experiments in order. dry_run=true lists them with their needs."""

from shared.console import quiet_libraries
from shared.workflow.exits import exit_statuses
from shared.workflow.runner import plan, request_from_command_line, run_steps


def main() -> None:
    request = request_from_command_line("python -m shared.workflow", __doc__, may_share=True)
    quiet_libraries()
    with exit_statuses():
        run_steps(request, plan(request))


if __name__ == "__main__":
    main()
