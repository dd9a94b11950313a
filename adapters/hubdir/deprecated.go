package hubdir

// Create is Prepare without the means to undo it.
//
// Deprecated: Use Dir.Prepare.
func (d *Dir) Create() error {
	_, err := d.Prepare()
	return err
}
