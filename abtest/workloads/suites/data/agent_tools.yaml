- name: exec_command
  description: |-
    Run a command line in the user's shell, inside the sandbox, and return what it printed. Use it to list, search and read files, to run tests, builds and linters, and to work with version control. Each call starts a new shell, so variables and changes of directory do not carry over.

    The call returns when the command ends or when yield_time_ms has passed, whichever is first. In the first case the result holds the exit status and the output. In the second it holds the output so far and a session number, and the command keeps running; continue with write_stdin.

    Standard output and standard error come interleaved. Output beyond max_output_tokens is cut from the middle, and the result says how much is missing. Do not use this tool to edit files by hand: apply_patch does that, and shows the user a proper diff.
  parameters:
    type: object
    properties:
      cmd: {type: string, description: "The whole command line, as you would type it. It may hold pipes and several lines."}
      workdir: {type: string, description: "The directory to run in, absolute or relative to the workspace. By default the workspace's root. Use this instead of starting the command with cd."}
      tty: {type: boolean, description: "Give the command a terminal. Needed for programs that prompt, and for any session that you mean to send input to. By default there is none."}
      login: {type: boolean, description: "Read the user's profile first, so that their version managers and aliases apply. True by default."}
      yield_time_ms: {type: integer, minimum: 0, maximum: 600000, description: "How long to wait for the command before returning with a session number. By default 10000. Raise it for builds and long test runs."}
      max_output_tokens: {type: integer, minimum: 1, description: "The most output to return. By default 10000."}
      sandbox_permissions: {type: string, enum: [use_default, require_escalated], description: "require_escalated asks the user to let this one command run outside the sandbox."}
      justification: {type: string, description: "Only with require_escalated: one short question that tells the user what the command is for, such as whether they want to download the project's dependencies."}
      prefix_rule: {type: array, items: {type: string}, description: "Only with require_escalated: the leading words of a family of commands that the user may approve for the future."}
    required: [cmd]
    additionalProperties: false
- name: write_stdin
  description: |-
    Send characters to a session that exec_command left running, and return the output that has appeared since you last looked. With no characters it only collects output, which is how you follow a long build or a development server.

    The characters are sent exactly as given, so end a line with a line feed if the program is waiting for one. To interrupt the program, send the control character U+0003; to close its input, send U+0004. Once the program has ended, the result holds its exit status and the session number is no longer valid.
  parameters:
    type: object
    properties:
      session_id: {type: integer, description: "The number that exec_command returned, or one listed in the environment."}
      chars: {type: string, description: "What to send. Leave it out, or leave it empty, to collect output only."}
      yield_time_ms: {type: integer, minimum: 0, maximum: 600000, description: "How long to wait for output after sending. By default 250 after input, and 5000 when only collecting."}
      max_output_tokens: {type: integer, minimum: 1, description: "The most output to return. By default 10000."}
    required: [session_id]
    additionalProperties: false
- name: apply_patch
  description: |-
    Create, change, move or delete files in the workspace by applying a unified diff. One patch may cover several files, and either all of it applies or none of it does.

    Each file starts with a line "--- a/PATH" and a line "+++ b/PATH", with paths relative to the workspace. Use /dev/null as the first for a new file, and as the second for a file to delete. Each hunk starts with a line "@@", which may go on to name the enclosing function; line numbers are not needed. In a hunk, a line that starts with a space is context, one that starts with a minus is removed, and one that starts with a plus is added.

    Give three lines of context on each side, and more if that would not be unique. The context must match the file exactly, indentation included, so read the part that you mean to change first. If the patch does not apply, the error names the first hunk that failed.
  parameters:
    type: object
    properties:
      patch: {type: string, description: "The whole diff as plain text, with no code fence around it."}
    required: [patch]
    additionalProperties: false
- name: update_plan
  description: |-
    Replace the checklist that the user sees for the current piece of work. Send the whole list each time, in order, with the status of every step. At most one step may be in progress.

    Use it for work with several distinct steps, and again whenever a step is finished or the approach changes. It has no effect on the workspace. Do not use it for a question or a single small change, and do not repeat its contents in a message.
  parameters:
    type: object
    properties:
      explanation: {type: string, description: "Why the plan has changed since you last sent it. Leave it out the first time, and when you only tick off a step."}
      plan:
        type: array
        minItems: 1
        description: "Every step, finished ones included."
        items:
          type: object
          properties:
            step: {type: string, description: "An outcome that can be checked, in a few words."}
            status: {type: string, enum: [pending, in_progress, completed]}
          required: [step, status]
          additionalProperties: false
    required: [plan]
    additionalProperties: false
- name: view_image
  description: |-
    Look at an image file on the local disk: a screenshot, a diagram, a chart or a design. The image is added to the conversation, where you can examine it. PNG, JPEG, WebP and GIF are supported; of an animation you see the first frame.

    Use it when the user gives the path of an image, or when you have produced one and need to check it. It cannot fetch a URL, and it cannot show PDF or SVG files until you have converted them.
  parameters:
    type: object
    properties:
      path: {type: string, description: "The file's path, absolute or relative to the workspace, as the user gave it."}
      detail: {type: string, enum: [fit, original], description: "fit scales a large image down, and is the default. Use original when small text or single pixels matter."}
    required: [path]
    additionalProperties: false
- name: spawn_agent
  description: |-
    Start another agent on a bounded task, and return its id at once. It works in the same workspace and under the same sandbox, while you go on with other things. At most six agents may be open at a time.

    The agent sees only the message that you give it, unless you set fork_context. State the goal, the paths that matter, what you already know, which files it may change, and what its report should contain. Ask for a conclusion, not for the contents of files.

    An explorer only reads, and is the quickest way to answer a question that spans many files. A worker may edit and run commands; give each worker its own files, and tell it that others are working beside it. A reviewer reads a change with fresh eyes and reports faults. Collect the result with wait_agent.
  parameters:
    type: object
    properties:
      message: {type: string, description: "The whole brief."}
      role: {type: string, enum: [explorer, worker, reviewer], description: "By default worker."}
      fork_context: {type: boolean, description: "Give the agent a copy of this conversation so far. That is costly, and false by default."}
      reasoning_effort: {type: string, enum: [low, medium, high], description: "By default the same as yours. Lower it for mechanical work."}
    required: [message]
    additionalProperties: false
- name: send_input
  description: |-
    Send a further message to an agent that is open, whether it is still working or has finished. Use it to add a requirement, to correct the agent's course, or to give a follow-up task to an agent that already knows the area, which is cheaper than starting another.

    The message is normally queued, and read when the agent's current step ends. The call returns at once, without the agent's answer.
  parameters:
    type: object
    properties:
      agent_id: {type: string, description: "The id that spawn_agent returned, or one listed in the environment."}
      message: {type: string, description: "What to tell the agent."}
      interrupt: {type: boolean, description: "Stop the agent's current step, so that it reads this message now. False by default."}
    required: [agent_id, message]
    additionalProperties: false
- name: wait_agent
  description: |-
    Wait until at least one of the given agents has finished, and return the final report of each that has. An agent that finished earlier is reported at once. If the time runs out first, the result is empty and the agents carry on.

    Call it when you cannot go on without a result. Prefer one long wait to many short ones, and do any other useful work first.
  parameters:
    type: object
    properties:
      agent_ids: {type: array, minItems: 1, items: {type: string}, description: "The agents to wait for."}
      timeout_ms: {type: integer, minimum: 1000, maximum: 3600000, description: "How long to wait. By default 30000."}
    required: [agent_ids]
    additionalProperties: false
- name: close_agent
  description: |-
    Close an agent and free its place. If it is still working it is stopped, along with any sessions and agents that it started. Changes that it has made to files stay as they are, so check the working tree if you stop it early. The result gives the agent's last status.

    A closed agent keeps its conversation, and resume_agent can open it again.
  parameters:
    type: object
    properties:
      agent_id: {type: string, description: "The agent to close."}
    required: [agent_id]
    additionalProperties: false
- name: resume_agent
  description: |-
    Open an agent that was closed earlier, with its conversation as it was, so that it can take messages again. It does nothing until you use send_input. It does not know what has changed in the workspace since, so tell it. The call fails if six agents are already open.
  parameters:
    type: object
    properties:
      agent_id: {type: string, description: "The closed agent."}
    required: [agent_id]
    additionalProperties: false
- name: create_goal
  description: |-
    Set an objective that you will keep working towards over several turns, without the user having to prompt you. Create one only when the user expressly asks for a goal; an ordinary request is not one.

    There can be one active goal at a time, and the call fails if there already is one. Word the objective so that anyone could tell whether it has been met.
  parameters:
    type: object
    properties:
      objective: {type: string, description: "The state of affairs to reach, and how it is to be verified."}
      token_budget: {type: integer, minimum: 1, description: "The most tokens to spend on it. Set this only if the user names a budget."}
    required: [objective]
    additionalProperties: false
- name: get_goal
  description: |-
    Return the active goal, if there is one: its objective, its status, the tokens and time spent on it so far, and what remains of its budget. It takes no parameters and changes nothing. Use it when the user asks how a goal stands, or before you decide that it is complete.
  parameters:
    type: object
    properties: {}
    additionalProperties: false
- name: update_goal
  description: |-
    End the active goal. Mark it complete only when the objective has been met in full and you have checked that. Mark it blocked only when you cannot make progress without something that the user must supply, and say what that is.

    You cannot pause a goal, reword it or change its budget. Only the user can do those.
  parameters:
    type: object
    properties:
      status: {type: string, enum: [complete, blocked]}
      note: {type: string, description: "The evidence that it is complete, or what it is blocked on."}
    required: [status]
    additionalProperties: false
