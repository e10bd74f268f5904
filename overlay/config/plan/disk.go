package plan

// Setup says how a mount's file system is made, where cloud-init's fs_setup asks for one.
type Setup struct {
	// Device is the disk or partition to format, which the mount may name by its label.
	Device string
	Label  string
	// Options are more arguments for mkfs.
	Options []string
	// Disk, if it is set and blank, first gets the partitions of Layout, of which Device is one.
	Disk string
	// Layout gives each partition's share of the disk in percent. The last takes what is left.
	Layout []int
}
