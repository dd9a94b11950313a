package ca

// DeploymentHosts are the Hub's names from the bootstrap, which Hosts may replace for one process.
func (s *Source) DeploymentHosts() []string { return s.view().Hosts }
