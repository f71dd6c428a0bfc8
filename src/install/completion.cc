#include <fmt/core.h>

#include "cli/command.h"
#include "install/describe.h"

namespace ckptfs::install {
namespace {

using cli::Kind;

std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) result += '\\';
    result += c;
  }
  return result;
}

bool takes_a_path(const cli::Parameter& parameter) {
  switch (parameter.kind) {
    case Kind::flag:
    case Kind::count:
    case Kind::count_or_all:
    case Kind::size:
    case Kind::duration:
      return false;
    case Kind::text:
      return parameter.value_name == "STORE";
    default:
      return true;
  }
}

std::vector<cli::Parameter> options_to_offer(const cli::Command& command) {
  std::vector<cli::Parameter> options = cli::parameters_of(command);
  std::erase_if(options, [](const cli::Parameter& parameter) { return !parameter.is_option(); });
  options.push_back({"--help", Kind::flag, "Describe this command"});
  return options;
}

std::string zsh_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string zsh_option(const cli::Parameter& option, std::string_view name) {
  const bool has_value = option.kind != Kind::flag;
  std::string spec = fmt::format("{}{}{}[{}]", option.repeats ? "*" : "", name,
                                 has_value ? "=" : "", escaped(option.help, "[]\\"));
  if (has_value) {
    spec += fmt::format(":{}:{}", escaped(option.value_name, ":"),
                        takes_a_path(option) ? "_files" : " ");
  }
  return fmt::format(" \\\n      {}", zsh_quoted(spec));
}

}  // namespace

std::string bash_completion() {
  std::string names;
  std::string cases;
  for (const cli::Command& command : cli::all_commands()) {
    std::string options;
    std::string without_paths;
    for (const cli::Parameter& option : options_to_offer(command)) {
      options += fmt::format(" {}", option.name);
      if (option.kind == Kind::flag || takes_a_path(option)) continue;
      without_paths += fmt::format(" {}", option.name);
    }
    names += fmt::format("{} ", command.name);
    cases += fmt::format("    {}) options='{}' without_paths='{} ' ;;\n", command.name, options,
                         without_paths);
  }
  return fmt::format(R"sh(_ckptfs() {{
  local word=$2 previous=$3 options='' without_paths='' i
  COMPREPLY=()
  if ((COMP_CWORD == 1)) || [[ $COMP_CWORD == 2 && $previous == help ]]; then
    compopt +o default 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -W '{}--help --version' -- "$word")
    return
  fi
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${{COMP_WORDS[i]}} == -- ]] || continue
    if [[ ${{COMP_WORDS[1]}} == run ]] && declare -F _command_offset >/dev/null; then
      _command_offset $((i + 1))
    fi
    return
  done
  case ${{COMP_WORDS[1]}} in
{}  esac
  if [[ $without_paths == *" $previous "* ]]; then
    compopt +o default 2>/dev/null
  elif [[ $word == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$options" -- "$word")
  fi
  return 0
}}
complete -o default -F _ckptfs ckptfs
)sh",
                     names, cases);
}

std::string zsh_completion() {
  std::string names;
  std::string cases;
  for (const cli::Command& command : cli::all_commands()) {
    names += fmt::format("  {}\n", zsh_quoted(fmt::format("{}:{}", command.name, command.summary)));
    cases += fmt::format("  {})\n    _arguments -S", command.name);
    for (const cli::Parameter& option : options_to_offer(command)) {
      cases += zsh_option(option, option.name);
      if (!option.short_name.empty()) cases += zsh_option(option, option.short_name);
    }
    cases += " \\\n      '*:path:_files' ;;\n";
  }
  return fmt::format(R"sh(#compdef ckptfs
local -a subcommands=(
{})
if ((CURRENT == 2)) || [[ $CURRENT == 3 && $words[2] == help ]]; then
  _describe command subcommands
  return
fi
local dashes=${{words[(i)--]}}
if [[ $words[2] == run ]] && ((dashes < CURRENT)); then
  shift dashes words
  ((CURRENT -= dashes))
  _normal
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)sh",
                     names, cases);
}

std::string fish_completion() {
  std::string script = R"(function __ckptfs_is
    set -l words (commandline -opc)
    test "$words[2]" = $argv[1]; and not contains -- -- $words
end
)";
  for (const cli::Command& command : cli::all_commands()) {
    script += fmt::format(
        "complete -c ckptfs -n '__fish_use_subcommand; or __ckptfs_is help' -f -a {} -d '{}'\n",
        command.name, escaped(command.summary, "'\\"));
    for (const cli::Parameter& option : options_to_offer(command)) {
      script += fmt::format("complete -c ckptfs -n '__ckptfs_is {}' -l {}", command.name,
                            option.name.substr(2));
      if (!option.short_name.empty()) script += fmt::format(" -s {}", option.short_name.substr(1));
      if (option.kind != Kind::flag) script += takes_a_path(option) ? " -r" : " -x";
      script += fmt::format(" -d '{}'\n", escaped(option.help, "'\\"));
    }
  }
  return script;
}

}  // namespace ckptfs::install
