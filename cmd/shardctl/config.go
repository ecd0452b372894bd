package main

import (
	"context"
	"errors"
	"slices"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
)

// settingJSON is a setting as config get and config set print it.
type settingJSON struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default string `json:"default,omitempty"`
}

func configCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Show or change the cluster's settings",
		Example: `  shardctl config get
  shardctl config set history 1h`,
		// Without a body, cobra would answer a misspelt subcommand with its help and exit 0.
		RunE: func(*cobra.Command, []string) error {
			return errors.New("write config get [NAME], or config set NAME VALUE")
		},
	}
	cmd.AddCommand(configGetCommand(a), configSetCommand(a))
	return cmd
}

func configGetCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "get [NAME]",
		Short: "List the settings, or print one's value",
		Long:  "List the settings, or print one's value. While the system shard is down, a node answers from its own copy.",
		Example: `  shardctl config get
  shardctl config get shard-size`,
		Args: cli.Operands(0, 1),
		RunE: a.reading(connected(a.call, func(ctx context.Context, db *client.Client, args []string) error {
			settings, err := db.Admin().Settings(ctx)
			if err != nil {
				return err
			}
			if len(args) == 1 {
				return printSetting(a.out, settings, args[0])
			}
			return list(a.out, settings, settingObject, []string{"SETTING", "VALUE", "DEFAULT", "MEANING"}, func(s client.Setting) []string {
				return []string{textCell(s.Name), textCell(s.Value), textCell(s.Default), textCell(s.Meaning)}
			})
		})),
	}
}

// printSetting prints the value of one setting, and lists the names if there is no such setting.
func printSetting(out *output, settings []client.Setting, name string) error {
	names := mapped(settings, func(s client.Setting) string { return s.Name })
	i := slices.Index(names, name)
	if i < 0 {
		return badInput("there is no setting %q; the settings are %s", name, english.WordSeries(names, "and"))
	}
	return out.result(settingObject(settings[i]), textCell(settings[i].Value))
}

func settingObject(s client.Setting) settingJSON {
	return settingJSON{Name: s.Name, Value: s.Value, Default: s.Default}
}

func configSetCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "set NAME VALUE",
		Short: "Change a setting for the whole cluster",
		Long: `Change a setting for the whole cluster. 'shardctl config get' lists them.
After a change of replicas, 'shardctl status --wait' returns once every shard has that many.`,
		Example: `  shardctl config set shard-size 64MiB
  shardctl config set repair-after 30m
  shardctl config set balance off`,
		Args: cli.Operands(2, 2),
		RunE: a.changing(connected(a.call, func(ctx context.Context, db *client.Client, args []string) error {
			name, value := args[0], args[1]
			if err := db.Admin().Set(ctx, name, value); err != nil {
				return err
			}
			return a.out.result(settingJSON{Name: name, Value: value}, "ok, "+name+" is "+textCell(value))
		})),
	}
}
