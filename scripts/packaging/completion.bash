# bash completion for lrec. Subcommands and options come from --help, and events from 'lrec list'.
# shellcheck shell=bash

# Offers those of the words that begin with $cur. compgen would expand what is in them.
_lrec_offer() {
	local word
	for word; do
		[[ $word != "$cur"* ]] || COMPREPLY+=("$kept$word")
	done
}

# The same for the last item of a list.
_lrec_offer_item() {
	local item=${cur##*[,\{]}
	kept+=${cur%"$item"} cur=$item
	_lrec_offer "$@"
}

_lrec_offer_events() {
	local names
	mapfile -t names < <("$program" list 2>/dev/null |
		awk '{ print $1; if ($2 == "OR") print $3 }')
	_lrec_offer_item "${names[@]}" "$@"
}

# Fills `values`: for each option, the name of its value, "[" if that is optional, or nothing.
# Sets `takes_command` if the usage line ends with one.
_lrec_read_options() {
	local line name form='^  (-[[:alnum:]]|  )([, ] (--[[:alnum:]-]+))?(\[| [^ ]+)?'
	while IFS= read -r line; do
		[[ $line != Usage:*COMMAND* ]] || takes_command=1
		[[ $line == '  -'* || $line == '      --'* ]] || continue
		[[ $line =~ $form ]] || continue
		for name in "${BASH_REMATCH[1]}" "${BASH_REMATCH[3]}"; do
			[[ $name != -* ]] || values[$name]=${BASH_REMATCH[4]# }
		done
	done < <("$program" "$subcommand" --help 2>/dev/null)
}

# Sets `option` if the word after this one is an option's value.
_lrec_await_value() {
	local name=$1 i
	for ((i = 1; i < ${#1}; i++)); do
		[[ $1 == --* ]] || name=-${1:i:1}
		[[ ${values[$name]-} ]] || continue
		if [[ ${values[$name]} != '[' && ($1 == --* || $i -eq ${#1}-1) ]]; then
			option=$name
		fi
		return
	done
}

_lrec_complete_value() {
	case $subcommand:$option in
	gate:-e | gate:--event) _lrec_offer_events syscalls wall-time cpu-time peak-rss ;;
	gate:--versus | *:--prepare | *:--setup | *:--on-segment | *:--ship) mapfile -t COMPREPLY < <(compgen -c -- "$cur") ;;
	*:-e | *:--event | *:--switch-output-event) _lrec_offer_events ;;
	*:--affinity) _lrec_offer node cpu ;;
	inspect:--by) _lrec_offer file host ;;
	*:--by) _lrec_offer symbol line file process thread comm cpu cgroup container pod host ;;
	*:--call-graph) _lrec_offer fp unwind dwarf lbr no ;;
	*:-k | *:--clockid) _lrec_offer monotonic monotonic_raw realtime boottime tai ;;
	*:-F | *:--freq) _lrec_offer max ;;
	*:--io) _lrec_offer auto uring sync ;;
	*:--sideband) _lrec_offer_item mmap comm task all none ;;
	*:--sort) _lrec_offer self total symbol line file process thread comm cpu cgroup container pod host ;;
	*:--source) _lrec_offer auto perf_event wait4 valgrind ;;
	*:--switch-output) _lrec_offer_item signal ;;
	*:--synth) _lrec_offer_item task mmap cgroup all no none ;;
	*:--threads) _lrec_offer cpu core package numa ;;
	*:-j | *:--branch-filter)
		_lrec_offer_item u k hv any any_call any_ret ind_call abort_tx in_tx no_tx cond stack \
			ind_jmp call no_flags no_cycles save_type hw_index priv counter
		;;
	*:-p | *:--pid | *:-t | *:--tid)
		local tasks=(/proc/[0-9]*)
		[[ $option == *-p* ]] || tasks=(/proc/[0-9]*/task/*)
		_lrec_offer_item "${tasks[@]##*/}"
		;;
	*:-u | *:--uid) mapfile -t COMPREPLY < <(compgen -u -- "$cur") ;;
	*)
		case ${values[$option]-} in
		DIR) _filedir -d ;;
		FILE | OUT* | BASE) _filedir ;;
		esac
		;;
	esac
}

# Hands the rest of the line, from words[$1] on, to the completion of the command that is there.
_lrec_complete_command() {
	local before=0 i
	for ((i = 0; i < $1; i++)); do
		((before += ${#words[i]}))
	done
	# COMP_WORDS is also split at = and :.
	for ((i = 0; before > 0; i++)); do
		((before -= ${#COMP_WORDS[i]}))
	done
	_command_offset "$i"
}

_lrec_complete_word() {
	if [[ $option ]]; then
		_lrec_complete_value
	elif [[ $cur == --*=* ]]; then
		option=${cur%%=*} cur=${cur#*=}
		_lrec_complete_value
	elif [[ $cur == -* ]]; then
		_lrec_offer --help "${!values[@]}"
		[[ ! ${values[--sideband]-} ]] || _lrec_offer --no-sideband
		[[ ! ${values[--checkpoint]-} ]] || _lrec_offer --no-checkpoint
	elif [[ $takes_command ]]; then
		_lrec_complete_command "$cword"
	else
		case $subcommand in
		events) _lrec_offer_events ;;
		list) _lrec_offer hw sw cache pmu tracepoint ;;
		version) ;;
		*) _filedir ;;
		esac
	fi
}

_lrec() {
	# shellcheck disable=SC2034 # _init_completion sets prev
	local cur prev words cword program=$1 subcommand=record option='' kept='' at=1
	local subcommands takes_command=''
	local -A values=()
	_init_completion -n '=:' || return
	__expand_tilde_by_ref program
	mapfile -t subcommands < <(echo help; "$program" --help 2>/dev/null |
		sed -n '/^Subcommands:/,/^$/ s/^  \([^ ]*\).*/\1/p')

	if [[ $cword == 1 && $cur != -* ]] || [[ $cword == 2 && ${words[1]} == help ]]; then
		_lrec_offer "${subcommands[@]}"
		[[ ${#COMPREPLY[@]} == 0 && $cword == 1 ]] || return 0
	elif [[ " ${subcommands[*]} " == *" ${words[1]} "* ]]; then
		subcommand=${words[1]} at=2
	fi
	[[ $subcommand == list ]] || _lrec_read_options

	for (( ; at < cword; at++)); do
		if [[ $option ]]; then
			option=
		elif [[ ${words[at]} == -?* && ${words[at]} != -- ]]; then
			_lrec_await_value "${words[at]}"
		elif [[ $takes_command ]]; then
			[[ ${words[at]} != -- ]] || ((at++))
			_lrec_complete_command "$at"
			return 0
		fi
	done
	_lrec_complete_word
	[[ ! $option && $subcommand != events ]] || __ltrim_colon_completions "$kept$cur"
	return 0
} && complete -F _lrec lrec
