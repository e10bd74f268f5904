name: rpi4
description: Raspberry Pi 4, 400 and Compute Module 4
arch: arm64
family: raspberrypi
kernel: linux-image-arm64
packages: [wpasupplicant, wireless-regdb]
firmware:
  - {package: firmware-brcm80211, files: ["brcm/brcmfmac43455-sdio.*"]}
  - {package: raspi-firmware, files: ["brcm/brcmfmac43456-sdio.*"]} # the 400's Wi-Fi
  - {package: firmware-realtek, files: [rtl_nic]}
deviceTrees:
  - broadcom/bcm2711-rpi-4-b.dtb
  - broadcom/bcm2711-rpi-400.dtb
  - broadcom/bcm2711-rpi-cm4-io.dtb
bootFiles:
  - {path: start4.elf, package: raspi-firmware, file: /usr/lib/raspi-firmware/start4.elf}
  - {path: fixup4.dat, package: raspi-firmware, file: /usr/lib/raspi-firmware/fixup4.dat}
  - path: config.txt
    text: |
      arm_64bit=1
      enable_uart=1
      upstream_kernel=1
      [cm4]
      device_tree=bcm2711-rpi-cm4-io.dtb
      [all]
earlyModules:
  # SD and eMMC
  - sdhci_iproc
  - fixed
  - gpio_regulator
  # USB and NVMe
  - xhci_pci
  - xhci_plat_hcd
  - reset_raspberrypi
  - dwc2
  - phy_generic
  - usb_storage
  - uas
  - sd_mod
  - nvme
  # It also restarts the board, so without it a failed trial would hang.
  - bcm2835_wdt
omitModules: [drivers/gpu/drm/amd/, drivers/gpu/drm/nouveau/, drivers/gpu/drm/radeon/, drivers/gpu/drm/xe/, drivers/infiniband/]
consoles: ["ttyS1,115200", tty0]
