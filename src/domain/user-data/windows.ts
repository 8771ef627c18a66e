import { type Bootstrap, kubeletFlags, MalformedUserData } from './bootstrap.js';

/** One PowerShell block: the user's text, then the image's bootstrap script. */
export function windowsUserData(bootstrap: Bootstrap): string {
  const { cluster, kubelet, custom } = bootstrap;
  const script = /^\s*<powershell>(.*)<\/powershell>\s*$/is.exec(custom)?.[1] ?? custom;
  if (/<\/?powershell>/i.test(script))
    throw new MalformedUserData(
      'has a <powershell> tag that does not enclose all of it; give the script alone',
    );

  const parameters = {
    EKSClusterName: cluster.name,
    APIServerEndpoint: cluster.endpoint,
    Base64ClusterCA: cluster.caBundle,
    KubeletExtraArgs: kubeletFlags(bootstrap),
    DNSClusterIP: kubelet.clusterDNS?.[0],
  };
  const call = [
    '& "$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1"',
    ...Object.entries(parameters).flatMap(([name, value]) => (value ? `-${name} ${literal(value)}` : [])),
  ];
  return ['<powershell>', script.trim(), call.join(' '), '</powershell>\n'].filter(Boolean).join('\n');
}

/** PowerShell ends a literal at a typographic quote too. */
function literal(text: string): string {
  return `'${text.replace(/['\u2018-\u201b]/g, '$&$&')}'`;
}
