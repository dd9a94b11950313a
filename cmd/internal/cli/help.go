package cli

import "github.com/spf13/cobra"

// Help lists commands in the order in which they were added, which is that of their use.
func init() { cobra.EnableCommandSorting = false }

// AddGroup adds commands that the parent's help lists under a title, in the order given.
func AddGroup(parent *cobra.Command, title string, commands ...*cobra.Command) {
	parent.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, command := range commands {
		command.GroupID = title
	}
	parent.AddCommand(commands...)
}

// addCommonCommands adds version, and cobra's own help and completion, which come without examples.
func addCommonCommands(root *cobra.Command) {
	const title = "About this program"
	AddGroup(root, title, versionCommand(root.Name()))
	root.SetCompletionCommandGroupID(title)
	root.SetHelpCommandGroupID(title)
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Example = "  " + command.CommandPath() + " version"
		case "completion":
			command.Example = "  source <(" + command.CommandPath() + " bash)"
			for _, shell := range command.Commands() {
				shell.Example = "  " + shell.CommandPath() + " > " + root.Name() + "." + shell.Name()
			}
		}
	}
}
